<annotation>
<filename>2.png</filename>
<object><name>circle</name><bndbox><xmin>3</xmin><ymin>24</ymin><xmax>19</xmax><ymax>40</ymax></bndbox></object>
<object><name>square</name><bndbox><xmin>24</xmin><ymin>6</ymin><xmax>40</xmax><ymax>22</ymax></bndbox></object>
<object><name>triangle</name><bndbox><xmin>44</xmin><ymin>1</ymin><xmax>61</xmax><ymax>17</ymax></bndbox></object>
</annotation>
