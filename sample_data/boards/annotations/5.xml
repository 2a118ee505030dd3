<annotation>
<filename>5.png</filename>
<object><name>square</name><bndbox><xmin>47</xmin><ymin>31</ymin><xmax>59</xmax><ymax>43</ymax></bndbox></object>
<object><name>triangle</name><bndbox><xmin>2</xmin><ymin>9</ymin><xmax>20</xmax><ymax>25</ymax></bndbox></object>
<object><name>circle</name><bndbox><xmin>25</xmin><ymin>19</ymin><xmax>40</xmax><ymax>34</ymax></bndbox></object>
</annotation>
