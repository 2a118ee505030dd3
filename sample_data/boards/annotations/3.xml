<annotation>
<filename>3.png</filename>
<object><name>triangle</name><bndbox><xmin>4</xmin><ymin>13</ymin><xmax>21</xmax><ymax>30</ymax></bndbox></object>
<object><name>square</name><bndbox><xmin>45</xmin><ymin>27</ymin><xmax>61</xmax><ymax>43</ymax></bndbox></object>
</annotation>
